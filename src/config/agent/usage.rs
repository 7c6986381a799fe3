//! Token counts, prices and costs.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// Prices in dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub cached: f64,
    pub output: f64,
}

impl Price {
    pub fn compute_cost(self, tokens: TokenCounts) -> f64 {
        (self.input * tokens.input as f64
            + self.cached * tokens.cached as f64
            + self.output * tokens.output as f64)
            / 1e6
    }
}

/// The token counts of one or more model responses. The three counts are disjoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TokenCounts {
    /// Input tokens billed at the full price, including cache writes.
    pub input: u64,
    /// Input tokens read from the provider's cache.
    pub cached: u64,
    /// Output tokens, including reasoning tokens.
    pub output: u64,
}

impl TokenCounts {
    pub fn get_total(self) -> u64 {
        self.input
            .saturating_add(self.cached)
            .saturating_add(self.output)
    }
}

impl AddAssign for TokenCounts {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.cached = self.cached.saturating_add(other.cached);
        self.output = self.output.saturating_add(other.output);
    }
}

/// The accumulated cost and tokens of a task or a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The known part of the cost, in dollars.
    pub usd: f64,
    pub tokens: TokenCounts,
    /// Whether some of the tokens have no known price.
    pub unpriced: bool,
}

impl Usage {
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the total cost, or `None` if `unpriced` is set.
    pub fn get_cost_usd(&self) -> Option<f64> {
        (!self.unpriced).then_some(self.usd)
    }

    /// Formats the cost and the token count. Returns `None` if the usage is zero.
    pub fn format_summary(&self) -> Option<String> {
        (!self.is_zero()).then(|| match self.tokens.get_total() {
            0 => self.format_cost(),
            total => format!("{}, {}", self.format_cost(), format_token_count(total)),
        })
    }

    /// Formats the cost. An unknown cost is never formatted as zero.
    pub fn format_cost(&self) -> String {
        if self.unpriced && self.usd > 0.0 {
            format!("${:.2} + unknown", self.usd)
        } else if self.unpriced {
            "cost unknown".to_owned()
        } else if self.usd > 0.0 && self.usd < 0.005 {
            "<$0.01".to_owned()
        } else {
            format!("${:.2}", self.usd)
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.usd += other.usd;
        self.tokens += other.tokens;
        self.unpriced |= other.unpriced;
    }
}

/// Formats `count` with a unit suffix, such as `12k tokens`.
pub fn format_token_count(count: u64) -> String {
    match count {
        0..10_000 => format!("{count} tokens"),
        10_000..1_000_000 => format!("{}k tokens", count / 1000),
        _ => format!("{:.1}M tokens", count as f64 / 1e6),
    }
}

/// Parses a token count such as `500000`, `500k` or `2.5M tokens`.
pub fn parse_token_count(text: &str) -> Option<u64> {
    let text = text.to_lowercase().replace([',', '_', ' '], "");
    let text = text.trim_end_matches("tokens");
    let (number, unit) = match (text.strip_suffix('k'), text.strip_suffix('m')) {
        (Some(number), _) => (number, 1e3),
        (_, Some(number)) => (number, 1e6),
        _ => (text, 1.0),
    };
    let count = number.parse::<f64>().ok()? * unit;
    (1.0..1e18).contains(&count).then_some(count as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_count_parser_accepts_separators_and_suffixes() {
        for text in ["2500000", "2,500,000", "2500k", "2.5M tokens"] {
            assert_eq!(parse_token_count(text), Some(2_500_000), "{text}");
        }
        for text in ["", "0", "-5k", "nan", "inf", "many"] {
            assert_eq!(parse_token_count(text), None, "{text}");
        }
    }
}
