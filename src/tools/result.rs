//! Turns a tool's answer into a bounded piece of data.

use rmcp::model::CallToolResult;
use serde_json::Value;

use crate::hcp;

/// Its structured content if it has any, and else its text.
pub fn of(answer: CallToolResult) -> Result<Value, String> {
    let texts: Vec<_> = answer.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str())).collect();
    let result = match answer.structured_content {
        _ if answer.is_error == Some(true) => return Err(quote(&texts.join(" "))),
        Some(result) => result,
        None if texts.len() < answer.content.len() => {
            return Err("its result holds an image, a sound or a file, and only text and JSON are taken".into());
        }
        None => texts.join("\n").into(),
    };
    hcp::check_size(&result).map_err(|fault| format!("its result {fault}"))?;
    Ok(result)
}

/// A server's complaint, cut short and kept to one line, so that it can't pose as ours.
pub fn quote(text: &str) -> String {
    format!("it said {:?}", format!("{text:.300}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(answer: Value) -> Result<Value, String> {
        of(serde_json::from_value(answer).unwrap())
    }

    fn text(text: &str) -> Value {
        json!({"type": "text", "text": text})
    }

    #[test]
    fn structured_content_is_preferred_to_text() {
        assert_eq!(read(json!({"content": [text("a")], "structuredContent": {"a": 1}})), Ok(json!({"a": 1})));
        assert_eq!(read(json!({"content": [text("a"), text("b")]})), Ok(json!("a\nb")));
    }

    #[test]
    fn a_result_that_is_too_long_too_deep_or_not_text_is_refused() {
        let nested =
            |depth| json!({"content": [], "structuredContent": (0..depth).fold(json!(1), |it, _| json!([it]))});
        assert!(read(nested(8)).is_ok());
        for (answer, cause) in [
            (nested(9), "nested over 8 deep"),
            (json!({"content": [text(&"x".repeat(16_000))]}), "the limit is 16000"),
            (json!({"content": [{"type": "image", "data": "", "mimeType": "image/png"}]}), "only text and JSON"),
        ] {
            assert!(read(answer).unwrap_err().contains(cause), "{cause}");
        }
    }

    #[test]
    fn an_error_is_quoted_briefly_on_one_line() {
        let fault = read(json!({"content": [text(&"no\n".repeat(1000))], "isError": true})).unwrap_err();
        assert!(fault.starts_with(r#"it said "no\nno"#) && fault.len() < 500, "{fault}");
    }
}
