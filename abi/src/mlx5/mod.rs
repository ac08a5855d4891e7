//! Driver-private command data and ring formats of mlx5.
