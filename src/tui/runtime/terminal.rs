//! A guard that restores the terminal on every exit path: return, signal or panic.

use std::io::{self, BufWriter, Stdout};
use std::sync::Once;

use crossterm::clipboard::CopyToClipboard;
use crossterm::cursor::Show;
use crossterm::event::{
    DisableBracketedPaste, DisableFocusChange, DisableMouseCapture, EnableBracketedPaste,
    EnableFocusChange, EnableMouseCapture, KeyboardEnhancementFlags, PopKeyboardEnhancementFlags,
    PushKeyboardEnhancementFlags,
};
use crossterm::style::Print;
use crossterm::terminal::{
    BeginSynchronizedUpdate, Clear, ClearType, EndSynchronizedUpdate, EnterAlternateScreen,
    LeaveAlternateScreen, disable_raw_mode, enable_raw_mode, is_raw_mode_enabled,
};
use crossterm::{execute, queue};
use ratatui::backend::CrosstermBackend;
use ratatui::layout::Size;

use crate::base::text::to_single_line;
use crate::tui::app::model::Model;

type Screen = ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>;

pub(super) struct TerminalGuard(Screen);

impl TerminalGuard {
    pub(super) fn acquire_terminal() -> io::Result<Self> {
        static PANIC_HOOK: Once = Once::new();
        PANIC_HOOK.call_once(|| {
            let previous_hook = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic_info| {
                restore_terminal();
                previous_hook(panic_info);
            }));
        });
        Ok(Self(initialize_terminal()?))
    }

    pub(super) fn get_size(&self) -> io::Result<Size> {
        self.0.size()
    }

    pub(super) fn draw_frame(&mut self, model: &Model) -> io::Result<()> {
        queue!(self.0.backend_mut(), BeginSynchronizedUpdate)?;
        self.0.draw(|frame| model.render_frame(frame))?;
        execute!(self.0.backend_mut(), EndSynchronizedUpdate)
    }

    /// Restores the terminal while `operation` runs, and then reinitializes it.
    pub(super) async fn suspend_terminal_during<T>(
        &mut self,
        operation: impl Future<Output = T>,
    ) -> io::Result<T> {
        restore_terminal();
        let result = operation.await;
        self.0 = initialize_terminal()?;
        Ok(result)
    }

    pub(super) fn copy_to_clipboard(&mut self, text: &str) -> io::Result<()> {
        execute!(
            self.0.backend_mut(),
            CopyToClipboard::to_clipboard_from(text)
        )
    }

    /// Emits an OSC 9 desktop notification and one bell.
    pub(super) fn send_notification(&mut self, text: &str) -> io::Result<()> {
        execute!(
            self.0.backend_mut(),
            Print(format!(
                "\x1b]9;cantata: {}\x1b\\\x07",
                to_single_line(text)
            ))
        )
    }
}

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        restore_terminal();
    }
}

fn initialize_terminal() -> io::Result<Screen> {
    enable_raw_mode()?;
    // Querying for the kitty keyboard protocol can take seconds, so enable it unconditionally.
    // Terminals without it ignore the sequence.
    let enable_kitty_keyboard =
        PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES);
    execute!(
        io::stdout(),
        EnterAlternateScreen,
        Clear(ClearType::All),
        EnableBracketedPaste,
        EnableMouseCapture,
        EnableFocusChange,
        enable_kitty_keyboard
    )?;
    Screen::new(CrosstermBackend::new(BufWriter::with_capacity(
        1 << 16,
        io::stdout(),
    )))
}

fn restore_terminal() {
    if is_raw_mode_enabled().unwrap_or_default() {
        // Ignore errors: a closed terminal cannot be restored.
        let _ = execute!(
            io::stdout(),
            EndSynchronizedUpdate,
            PopKeyboardEnhancementFlags,
            DisableFocusChange,
            DisableMouseCapture,
            DisableBracketedPaste,
            LeaveAlternateScreen,
            Show
        );
        let _ = disable_raw_mode();
    }
}
