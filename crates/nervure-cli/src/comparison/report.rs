//! A comparison as a table, and as JSON.

use std::fmt;

use nervure::{Escaped, NodeLabel};
use serde_json::{Value, json};

use super::{ComparedTensor, Comparison, SkippedKey};
use crate::elements::Scalar;
use crate::names::suggestion;
use crate::text::{counted, grouped, table};

impl Comparison {
    /// The same facts as one JSON object. An infinite error is the string `inf`.
    pub fn to_json(&self) -> String {
        let number = |value: f64| Scalar::Double(value).to_json();
        let row = |row: &ComparedTensor| {
            let difference = row.difference.as_ref();
            json!({
                "name": row.name,
                "node": row.node.as_ref().map(NodeLabel::to_string),
                "output": row.is_output,
                "type": row.tensor_type,
                "reference_type": row.reference_type,
                "largest_error": difference.map(|it| number(it.largest_error)),
                "relative_error": difference.map(|it| number(it.relative_error)),
                "cosine": difference.and_then(|it| it.cosine),
                "outliers": self.tolerance.and(difference).map(|it| it.outliers),
                "differs": self.tolerance.map(|_| row.differs()),
                "error_jumps": row.error_jumps,
                "random": row.is_random,
            })
        };
        let skipped = |SkippedKey { key, nearest }: &_| json!({ "key": key, "nearest": nearest });
        let report = json!({
            "tolerance": self.tolerance.map(number),
            "passed": self.tolerance.map(|_| self.first_difference().is_none()),
            "tensors": self.tensors.iter().map(row).collect::<Value>(),
            "skipped": self.skipped.iter().map(skipped).collect::<Value>(),
        });
        report.to_string()
    }

    fn cells(&self, row: &ComparedTensor) -> [String; 8] {
        let difference = row.difference.as_ref();
        let figure = |text: Option<String>| format!("{:>9}", text.as_deref().unwrap_or("-"));
        let fault = match difference {
            None => Some(format!("the reference is {}", row.reference_type)),
            Some(it) => (it.outliers > 0).then(|| {
                let [outliers, elements] = [it.outliers, it.elements].map(|n| grouped(n as u64));
                format!("{outliers} of {elements} differ")
            }),
        };
        let remarks = [
            row.is_output.then(|| "output".to_owned()),
            row.is_random.then(|| "random".to_owned()),
            row.error_jumps.then(|| "the error jumps".to_owned()),
            fault,
        ];
        [
            if row.error_jumps { ">" } else { " " }.to_owned(),
            figure(difference.map(|it| error(it.largest_error))),
            figure(difference.map(|it| error(it.relative_error))),
            figure(difference.and_then(|it| it.cosine).map(|cosine| format!("{cosine:.6}"))),
            row.tensor_type.clone(),
            row.node.as_ref().map_or(String::new(), short_label),
            row.name.clone(),
            Vec::from_iter(remarks.into_iter().flatten()).join("; "),
        ]
    }

    /// What the table comes to.
    fn conclusions(&self) -> Vec<String> {
        let skipped = self.skipped.iter().map(|SkippedKey { key, nearest }| {
            format!("skipped `{key}`, which names no tensor: {}", suggestion(nearest))
        });
        let mut lines = Vec::from_iter(skipped);
        let jumps = Vec::from_iter(self.tensors.iter().filter(|row| row.error_jumps));
        if let [first, others @ ..] = &jumps[..] {
            let source = first.node.as_ref().map_or(String::new(), |node| format!(", from {node}"));
            let more = match others.len() {
                0 => String::new(),
                count => format!(", and at {}", counted(count, "later tensor")),
            };
            lines.push(format!("the error jumps at `{}`{source}{more}", first.name));
        }
        let (overall, in_output) = (self.largest(|_| true), self.largest(|row| row.is_output));
        let in_output = in_output.filter(|it| Some(it) != overall.as_ref());
        lines.extend(overall.map(|it| format!("the largest relative error is {it}")));
        lines.extend(in_output.map(|it| format!("the largest in an output is {it}")));
        let (total, skipped) = (self.tensors.len(), self.skipped.len());
        let skipped = if skipped > 0 { format!(" ({skipped} skipped)") } else { String::new() };
        lines.push(match self.tensors.iter().filter(|row| row.differs()).count() {
            _ if self.tolerance.is_none() => {
                format!("{} compared{skipped}", counted(total, "tensor"))
            }
            0 => format!("all {total} expected tensors match{skipped}"),
            count => format!("{count} of {total} expected tensors differ{skipped}"),
        });
        lines
    }

    fn largest(&self, counts: fn(&ComparedTensor) -> bool) -> Option<String> {
        let rows = self.tensors.iter().rev().filter(|row| counts(row));
        let errors =
            rows.filter_map(|row| Some((row.difference.as_ref()?.relative_error, &row.name)));
        Some(match errors.max_by(|(a, _), (b, _)| a.total_cmp(b))? {
            (0.0, _) => "0".into(),
            (largest, name) => format!("{}, in `{name}`", error(largest)),
        })
    }
}

/// Shows a row for each tensor, and then what they come to. Names are escaped for a terminal.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = [" ", "max error", " relative", "   cosine", "type", "from", "tensor", ""];
        let rows = self.tensors.iter().map(|row| self.cells(row));
        f.write_str(&table("", [heading.map(String::from)].into_iter().chain(rows)))?;
        self.conclusions().iter().try_for_each(|line| write!(f, "\n{}", Escaped(line)))
    }
}

fn error(value: f64) -> String {
    if value == 0.0 { "0".into() } else { format!("{value:.1e}") }
}

/// Shows `12 Gemm`, as a drawing does. A node's name is mostly that of its tensor again.
fn short_label(node: &NodeLabel) -> String {
    let index = node.file_nodes().first().map_or(String::new(), |node| format!("{} ", node.index));
    index + node.operator()
}
