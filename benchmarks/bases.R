# mgcv's two fits to each draw in a file with the columns draw, y, x1, x2, ...
# Usage: Rscript bases.R DATA.csv FITTED.csv METHOD. It prints the seconds that each draw took.
suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
method <- arguments[3]
columns <- names(data)[-(1:2)]
d <- length(columns)

joint <- sprintf("s(%s, k = %d)", paste(columns, collapse = ", "), if (d == 1) 40 else 100)
tensor <- function(pair) sprintf("ti(%s, %s, k = %d)", pair[1], pair[2], if (d == 2) 10 else 5)
split_up <- c(sprintf("s(%s, k = 15)", columns), if (d > 1) combn(columns, 2, tensor))
formulas <- list(reformulate(joint, "y"), reformulate(split_up, "y"))
fitter <- if (method == "fREML") bam else gam

fits <- lapply(split(data, data$draw), function(rows) {
  start <- proc.time()[["elapsed"]]
  values <- sapply(formulas, function(formula) fitted(fitter(formula, data = rows, method = method)))
  cat(proc.time()[["elapsed"]] - start, "\n")
  values
})
write.table(do.call(rbind, fits), arguments[2], row.names = FALSE, col.names = FALSE)
