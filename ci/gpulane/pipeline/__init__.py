"""The steps of the generated pipelines that ask or steer the CI engine."""
