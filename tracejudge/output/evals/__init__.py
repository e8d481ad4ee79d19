"""Prints the results of the commands that judge a data set or people's labels."""
