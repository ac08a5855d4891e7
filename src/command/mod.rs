//! One function for each uverbs command.
