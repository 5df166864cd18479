"""A tour on real data.

flights.parquet is a sample of the nycflights13 table (US Bureau of Transportation Statistics,
packaged by Hadley Wickham; CC0): every flight from New York on every fourth day of 2013.
"""
