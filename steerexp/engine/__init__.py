"""Answers many plans on many questions at once, and computes nothing twice."""
