//! Secret redaction and input limits.

mod input_limits;
mod secrets;
