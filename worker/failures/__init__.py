"""Has the cheap judge name each rubric's failure modes, and sort failing verdicts into them."""
