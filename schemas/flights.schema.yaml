# A pandera schema. Columns that it does not name are still checked for their type.
columns:
  air_time:
    dtype: float64
    nullable: true  # A cancelled flight has none, and counts as waiting.
    greater_than: 0
  distance:
    dtype: float64
    greater_than: 0
  origin:
    dtype: str
    isin: [EWR, JFK, LGA]
  hour:
    dtype: int64
    in_range: {min_value: 0, max_value: 23}
