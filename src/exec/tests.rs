//! Tests that need the inside of an executable.
