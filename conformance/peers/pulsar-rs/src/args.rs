//! A verb, its arguments and its options.

use std::str::FromStr;

use crate::Outcome;

pub const OPTIONS: &str =
    "timeout,token,tls-ca,compression,batch,key,property,hash,type,pattern,queue,ack,dead-letter,idle";

pub struct Args {
    pub words: Vec<String>,
    options: Vec<(String, String)>,
}

impl Args {
    pub fn parse() -> Outcome<Self> {
        let mut args = Self { words: Vec::new(), options: Vec::new() };
        let mut words = std::env::args().skip(1);
        while let Some(word) = words.next() {
            match word.strip_prefix("--") {
                None => args.words.push(word),
                Some(name) if OPTIONS.split(',').any(|known| known == name) => {
                    args.options.push((name.into(), words.next().ok_or("an option has no value")?));
                }
                Some(_) => return Err(format!("{word} is not supported").into()),
            }
        }
        Ok(args)
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.options.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &'static str) -> Option<&str> {
        self.all(name).last()
    }

    pub fn number<T: FromStr>(&self, name: &'static str) -> Outcome<Option<T>> {
        self.get(name).map(|text| text.parse().map_err(|_| format!("--{name} takes a number").into())).transpose()
    }
}
