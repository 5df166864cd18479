# R's side of interfaces.py: Rscript interfaces.R glm|check TABLE.csv FORMULA
args <- commandArgs(trailingOnly = TRUE)
records <- as.data.frame(data.table::fread(args[2], stringsAsFactors = TRUE))
model <- as.formula(args[3])

if (args[1] == "glm") {
  cat(min(replicate(2, system.time({
    fit <- glm(model, poisson, records)
    shared <- influence(fit, do.coef = FALSE)
    rstudent(fit, infl = shared); cooks.distance(fit, infl = shared)
    dffits(fit, infl = shared); covratio(fit, infl = shared)
  })[["elapsed"]])))
} else {
  fit <- lm(model, data = records)
  shared <- lm.influence(fit, do.coef = FALSE)
  invisible(list(
    rstudent(fit, infl = shared), cooks.distance(fit, infl = shared),
    dffits(fit, infl = shared), covratio(fit, infl = shared),
    lmtest::bptest(fit), lmtest::resettest(fit), car::outlierTest(fit),
    capture.output(car::residualPlots(fit, plot = FALSE))
  ))
}
