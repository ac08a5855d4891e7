//! Driver-private command data and ring formats of rxe.
