# Held-out predictions by mgcv's two models, for a file with the columns fold, y, x1, x2, ...
# Usage: Rscript guard.R DATA.csv PREDICTED.txt
suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
columns <- names(data)[-(1:2)]

predicted <- matrix(NA, nrow(data), 2)
for (fold in unique(data$fold)) {
  held <- data$fold == fold
  rows <- data[!held, ]
  # A lone column gets a larger basis than mgcv's default, and the pairs among three or more a smaller one.
  k <- if (length(columns) == 1) 20 else 10
  k_pair <- if (length(columns) == 2) 5 else 4
  size <- function(column, most) min(most, length(unique(rows[[column]])) - 1)
  additive <- sapply(columns, function(column) sprintf("s(%s, k = %d)", column, size(column, k)))
  tensor <- function(p) sprintf("ti(%s, %s, k = c(%d, %d))", p[1], p[2], size(p[1], k_pair), size(p[2], k_pair))
  models <- list(additive, c(additive, if (length(columns) > 1) combn(columns, 2, tensor)))
  for (i in 1:2) {
    # A model with more coefficients than rows is refused, and the other one then stands alone.
    try(predicted[held, i] <- predict(gam(reformulate(models[[i]], "y"), data = rows, method = "REML"), data[held, ]), silent = TRUE)
  }
}
write.table(predicted, arguments[2], row.names = FALSE, col.names = FALSE, na = "nan")
