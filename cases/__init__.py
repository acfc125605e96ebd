"""Who belongs to whom, reviewers' decisions, nodes, stages, and what is sent to the hospital."""
