//! The RC, UC and UD protocols.
