"""Data that R and NumPy can both make from a formula, so that R's answers can be kept as numbers.

In R:
    i <- 1:90; frac <- function(a) (i * a) %% 1
    d <- data.frame(a = 10 * frac(sqrt(2))^2, b = frac(sqrt(3)), w = 0.5 + frac(sqrt(7)))
    d$g <- factor(c("red", "green", "blue")[1 + floor(3 * frac(sqrt(11)))])
    d$o <- ordered(1 + floor(4 * frac(sqrt(13))))
    m <- sin(d$a / 2) + 2 * d$b^2 + (d$g == "red") + as.numeric(d$o) / 4
    d$y <- m + qnorm(frac(sqrt(5))) / 3; d$wild <- d$y + 9 * (i %% 17 == 0)
    d$event <- as.numeric(frac(sqrt(5)) < plogis(m - 2)); d$count <- qpois(frac(sqrt(5)), exp(m / 2))
    new <- d[c(3, 40, 77), ]; new$a <- c(0.5, 4, 9); new$b <- c(0.3, 0.5, 0.95)
"""

import numpy as np
import pandas as pd
from scipy import special, stats

i = np.arange(1, 91)


def frac(square):
    return i * np.sqrt(square) % 1


D = pd.DataFrame({"a": 10 * frac(2) ** 2, "b": frac(3), "w": 0.5 + frac(7)})
D["g"] = np.array(["red", "green", "blue"])[(3 * frac(11)).astype(int)]
D["o"] = pd.Categorical(1 + (4 * frac(13)).astype(int), ordered=True)
mean = np.sin(D.a / 2) + 2 * D.b**2 + (D.g == "red") + D.o.astype(int) / 4
D["y"] = mean + special.ndtri(frac(5)) / 3
D["wild"] = D.y + 9 * (i % 17 == 0)
D["event"] = frac(5) < special.expit(mean - 2)
D["count"] = stats.poisson.ppf(frac(5), np.exp(mean / 2))
NEW = D.iloc[[2, 39, 76]].assign(a=[0.5, 4, 9], b=[0.3, 0.5, 0.95])
