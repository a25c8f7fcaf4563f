"""What only a state-space model can do: fast streams, an observer and forecasts."""
