"""The theorems of Einbeck (2002) as pure functions, with every derivative from autodiff.

A function m and a basis take one point, shape (d,); a basis of None is the identity. Where a theorem's
conditions fail, a function raises `ValueError`, or under a trace gives NaN if that depends on values.
"""

from ._asymptotic import bias, mse, variance
from ._conditional import equivalent_kernel, exact_bias, exact_variance
from ._expansion import basis_curvatures, basis_jacobian, basis_slopes, modified_hessian, taylor
from ._integrated import mise, optimal_bandwidth
from ._moments import KernelMoments, MomentMatrices, kernel_moments, moment_matrices

__all__ = [
    "KernelMoments",
    "MomentMatrices",
    "basis_curvatures",
    "basis_jacobian",
    "basis_slopes",
    "bias",
    "equivalent_kernel",
    "exact_bias",
    "exact_variance",
    "kernel_moments",
    "mise",
    "modified_hessian",
    "moment_matrices",
    "mse",
    "optimal_bandwidth",
    "taylor",
    "variance",
]
