"""The pages of the app, in Panel. They show results, and compute no statistic."""
