reprise_library(sampling)
