# Times one of R's forests. Prints the minimum time, then its accuracy on the new rows.
arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
n_columns <- as.integer(arguments[4])
n_trees <- as.integer(arguments[5])
n_threads <- as.integer(arguments[6])
read_dataset <- function(path) {
  values <- matrix(readBin(path, "double", file.size(path) / 8), ncol = n_columns + 1, byrow = TRUE)
  list(x = `colnames<-`(values[, -1], paste0("x", seq_len(n_columns))), y = factor(values[, 1]))
}
train <- read_dataset(arguments[2])
new <- read_dataset(arguments[3])
suppressMessages(library(package, character.only = TRUE))
fit_forest <- function() {
  if (package == "ranger") {
    ranger(x = train$x, y = train$y, num.trees = n_trees, num.threads = n_threads,
           oob.error = FALSE, verbose = FALSE)
  } else {
    randomForest(train$x, train$y, ntree = n_trees)
  }
}
times <- c()
while (sum(times) < 0.5) times <- c(times, system.time(forest <- fit_forest())[["elapsed"]])
predicted <- predict(forest, new$x)
if (package == "ranger") predicted <- predicted$predictions
cat(min(times), mean(as.character(predicted) == as.character(new$y)))
