"""What makes a pickle give a value back as it was. Stored pickles name functions in these modules."""
