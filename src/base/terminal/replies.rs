//! Responses to a program's terminal queries.

use std::sync::{Arc, Mutex, PoisonError};

use alacritty_terminal::event::{Event, EventListener};
use alacritty_terminal::vte::ansi::{NamedColor, Rgb};

/// Collects the emulator's responses. Clones share one buffer.
#[derive(Clone, Default)]
pub(super) struct ResponseBuffer(Arc<Mutex<Vec<u8>>>);

impl ResponseBuffer {
    pub(super) fn take_responses(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl EventListener for ResponseBuffer {
    fn send_event(&self, event: Event) {
        let reply = match event {
            Event::PtyWrite(reply) => reply,
            Event::ColorRequest(index, format) => format(get_palette_colour(index)),
            _ => return,
        };
        let mut replies = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        replies.extend(reply.bytes());
    }
}

/// The colour at `index` in the standard 256-colour palette, with light grey on black as the
/// default. The values are fixed because there may be no attached client.
fn get_palette_colour(index: usize) -> Rgb {
    let create_grey = |level| Rgb {
        r: level,
        g: level,
        b: level,
    };
    match u8::try_from(index) {
        Ok(7) => create_grey(229),
        Ok(8) => create_grey(127),
        Ok(named @ 0..16) => {
            let get_level = |bit: u8| (named >> bit & 1) * if named < 8 { 205 } else { 255 };
            Rgb {
                r: get_level(0),
                g: get_level(1),
                b: get_level(2),
            }
        }
        Ok(cube @ 16..232) => {
            let get_level =
                |divisor: u8| [0, 95, 135, 175, 215, 255][usize::from((cube - 16) / divisor % 6)];
            Rgb {
                r: get_level(36),
                g: get_level(6),
                b: get_level(1),
            }
        }
        Ok(step) => create_grey(8 + 10 * (step - 232)),
        Err(_) if index == NamedColor::Background as usize => create_grey(0),
        Err(_) => create_grey(229),
    }
}
