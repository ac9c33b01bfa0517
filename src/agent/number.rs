//! Reads one number as people write it, in digits or in words.
//!
//! It takes in everything that looks like part of the number, and only then tries to understand it.
//! So `1/2`, `1 000` and `six fifty` come out as unclear, never as 2, 0 and 50.

use std::sync::LazyLock;

use regex::Regex;

/// A number at the start of some text.
#[derive(Debug, PartialEq)]
pub struct Number {
    /// `None` if it can't be read without guessing.
    pub value: Option<f64>,
    pub length: usize,
}

static NUMERAL: LazyLock<Regex> = LazyLock::new(|| {
    let joined = r"(?:[.,:/'’]|[eE^][-−–+]?|\s*[x×*·]\s*)[0-9]+";
    let thousands = r"[ \u{a0}\u{202f}\u{2009}][0-9]{3}";
    Regex::new(&format!(r"^[-−–+]?\.?[0-9]+(?:{joined}|{thousands})*(?:[⁻⁰¹²³⁴-⁹]+|\s?[¼-¾])?"))
        .expect("the pattern is valid")
});

static POWER_OF_TEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:(?<factor>.+?)\s*[x×*·]\s*)?10\^(?<exponent>.+)$").expect("the pattern is valid")
});

#[rustfmt::skip]
const UNITS_AND_TEENS: [&str; 20] = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten",
    "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
];
const TENS: [&str; 8] = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];

pub fn read(text: &str) -> Option<Number> {
    let mut number = match NUMERAL.find(text) {
        Some(numeral) => Number { value: digits(numeral.as_str()), length: numeral.end() },
        None => words(text)?,
    };
    if let Some((fraction, length)) = added_fraction(&text[number.length..]) {
        number = Number { value: number.value.map(|value| value + fraction), length: number.length + length };
    }
    Some(number)
}

/// The " and a half" that may follow a number or its unit, and its length.
pub fn added_fraction(text: &str) -> Option<(f64, usize)> {
    let found = [(0.5, " and a half"), (0.25, " and a quarter")].into_iter().find(|(_, words)| opens_with(text, words));
    found.map(|(fraction, words)| (fraction, words.len()))
}

/// Whether `text` starts with these whole words, in any case.
pub fn opens_with(text: &str, words: &str) -> bool {
    text.split_at_checked(words.len())
        .is_some_and(|(head, tail)| head.eq_ignore_ascii_case(words) && !tail.starts_with(char::is_alphabetic))
}

fn digits(numeral: &str) -> Option<f64> {
    let mut plain = numeral.replace(['−', '–'], "-");
    let fractions = [("½", ".5"), ("¼", ".25"), ("¾", ".75")].into_iter();
    plain = fractions
        .fold(plain, |plain, (sign, decimals)| plain.replace(&format!(" {sign}"), sign).replace(sign, decimals));
    if let Some((whole, fraction)) = plain.split_once(',') {
        // "1,250" is a thousand times larger in London than in Berlin.
        if fraction.chars().take_while(char::is_ascii_digit).count() == 3 && whole.trim_start_matches(['-', '+']) != "0"
        {
            return None;
        }
        plain = format!("{whole}.{fraction}");
    }
    if let Some(power) = POWER_OF_TEN.captures(&plain) {
        plain = format!("{}e{}", power.name("factor").map_or("1", |factor| factor.as_str()), &power["exponent"]);
    }
    plain.parse().ok().filter(|value: &f64| value.is_finite())
}

fn words(text: &str) -> Option<Number> {
    // An article means one only before these: "a second sample" and "a bar of steel" are not quantities.
    if let Some(phrase) = ["an hour", "a minute"].iter().find(|phrase| opens_with(text, phrase)) {
        return Some(Number { value: Some(1.0), length: phrase.find(' ')? });
    }
    fraction(text).or_else(|| cardinal(text))
}

fn fraction(text: &str) -> Option<Number> {
    let fractions = [
        ("half", Some(0.5)),
        ("three quarters", Some(0.75)),
        ("three-quarters", Some(0.75)),
        ("a quarter", Some(0.25)),
        ("quarter", None),
        ("quarters", None),
        ("third", None),
        ("thirds", None),
    ];
    let (word, value) = fractions.into_iter().find(|(word, _)| opens_with(text, word))?;
    let link = [" of an", " of a", " an", " a"].into_iter().find(|link| opens_with(&text[word.len()..], link));
    Some(Number { value, length: word.len() + link.map_or(0, str::len) })
}

fn cardinal(text: &str) -> Option<Number> {
    let is_scale = |word: &str| ["hundred", "thousand"].contains(&word);
    let (mut run, mut length, mut at) = (Vec::<String>::new(), 0, 0);
    for piece in text.split([' ', '-']) {
        let word = piece.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default().to_lowercase();
        let counts = small(&word).is_some() || is_scale(&word);
        let links = match run.last() {
            None => word == "a",
            Some(last) => word == "point" || word == "and" && is_scale(last),
        };
        // "A" opens a number only as in "a hundred".
        if !(counts || links) || run == ["a"] && !is_scale(&word) {
            break;
        }
        length = if counts { at + word.len() } else { length };
        at += piece.len() + 1;
        let ends_clause = word.len() < piece.len();
        run.push(word);
        if ends_clause {
            break;
        }
    }
    let run = text.get(..length).filter(|run| !run.is_empty())?.to_lowercase();
    Some(Number { value: sum(run.split([' ', '-'])).map(f64::from), length })
}

fn small(word: &str) -> Option<u32> {
    let ones = (0..).zip(UNITS_AND_TEENS);
    ones.chain((20..).step_by(10).zip(TENS)).find(|(_, name)| *name == word).map(|(value, _)| value)
}

fn sum<'a>(words: impl Iterator<Item = &'a str>) -> Option<u32> {
    // `room` is what the next word must stay under: ten after "twenty", and nothing after "six".
    let (mut thousands, mut rest, mut room) = (0, 0, 100);
    for word in words {
        match word {
            "and" => {}
            "a" => rest = 1,
            "hundred" if (1..100).contains(&rest) => (rest, room) = (rest * 100, 100),
            "thousand" if thousands == 0 && rest > 0 => (thousands, rest, room) = (rest * 1000, 0, 100),
            _ => {
                let value = small(word).filter(|&value| value < room)?;
                (rest, room) = (rest + value, if value >= 20 { 10 } else { 0 });
            }
        }
    }
    Some(thousands + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole(number: &str) -> Option<f64> {
        let read = read(&format!("{number} units")).expect(number);
        assert_eq!(read.length, number.len(), "{number}");
        read.value
    }

    #[test]
    fn reads_digits_and_words() {
        for (text, value) in [
            ("750", 750.0),
            ("−12.5", -12.5),
            (".5", 0.5),
            ("2,5", 2.5),
            ("0,125", 0.125),
            ("1e-2", 0.01),
            ("5 × 10^-3", 0.005),
            ("10^2", 100.0),
            ("Forty-five", 45.0),
            ("a hundred", 100.0),
            ("six hundred and twenty", 620.0),
            ("one thousand two hundred", 1200.0),
            ("two and a half", 2.5),
            ("half an", 0.5),
            ("1½", 1.5),
            ("three quarters of an", 0.75),
            ("a quarter of an", 0.25),
        ] {
            assert_eq!(whole(text), Some(value), "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_unclear_as_a_whole() {
        for text in [
            "1,250",
            "1 000",
            "1/2",
            "1:30",
            "10⁻³",
            "3 x 5",
            "1.2.3",
            "1e999",
            "six fifty",
            "two point five",
            "hundred",
            "quarters of an",
        ] {
            assert_eq!(whole(text), None, "{text}");
        }
    }

    #[test]
    fn other_words_are_not_numbers() {
        for text in ["tension", "a second sample", "a ten", "and", "point", "halfway", ""] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
