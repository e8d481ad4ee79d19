"""Tables for traces on their way in: the buffer, sampling decisions, samples and traffic counts."""
