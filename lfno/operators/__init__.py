"""Plain `nn.Module`s from (batch, in, time, *space) to (batch, out, time, *space)."""
