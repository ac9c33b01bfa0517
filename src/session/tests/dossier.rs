//! What is gathered for a run record.

use super::*;

fn models(lab: &Lab) -> Vec<String> {
    let (_, archive) = lab.records.iter().rfind(|(key, _)| key.starts_with(ARCHIVES)).expect("no archive");
    let archive: Archive = serde_json::from_value(archive.clone()).unwrap();
    archive.dossier.models.into_iter().map(|model| model.name).collect()
}

#[test]
fn the_model_is_recorded_only_if_it_was_asked() {
    for (trace, expected) in [(Some("{}".to_owned()), &["tiny"][..]), (None, &[])] {
        let mut lab = Lab::new(&[]);
        lab.submit("alpha", json!({"intent": "read the temperature"}));
        let (session, call) = (lab.views()[0].session_id, Call { skill: "read_temperature".into(), args: [].into() });
        lab.handle(Input::Planned { session, plan: Ok(vec![call]), trace });
        lab.pass(2);
        assert_eq!(models(&lab), expected);
    }
}
