//! Node affinity, judged as the scheduler and kubelet judge it.

use serde_json::Value;

use super::raw::{items, text};

pub(crate) fn admits(pv: &Value, node: &Value) -> bool {
    selects(&pv["spec"]["nodeAffinity"]["required"], node)
}

pub(crate) fn pod_admits(pod: &Value, node: &Value) -> bool {
    let (spec, labels) = (&pod["spec"], &node["metadata"]["labels"]);
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    spec["nodeSelector"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && selects(&spec["affinity"]["nodeAffinity"][required], node)
}

/// Terms are ORed, and an empty term matches nothing.
fn selects(selector: &Value, node: &Value) -> bool {
    selector.is_null()
        || items(&selector["nodeSelectorTerms"]).any(|term| matches_term(term, &node["metadata"]))
}

fn matches_term(term: &Value, node: &Value) -> bool {
    let labels = items(&term["matchExpressions"])
        .map(|it| matches(it, node["labels"][text(&it["key"])].as_str()));
    let fields = items(&term["matchFields"]).map(|it| matches(it, node["name"].as_str()));
    let mut requirements = labels.chain(fields).peekable();
    requirements.peek().is_some() && requirements.all(|met| met)
}

fn matches(requirement: &Value, actual: Option<&str>) -> bool {
    let is_listed = items(&requirement["values"]).any(|value| Some(text(value)) == actual);
    let number = |text: &str| text.parse::<i64>().ok();
    let numbers = actual.and_then(number).zip(number(text(&requirement["values"][0])));
    match text(&requirement["operator"]) {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => actual.is_some(),
        "DoesNotExist" => actual.is_none(),
        "Gt" => numbers.is_some_and(|(actual, bound)| actual > bound),
        "Lt" => numbers.is_some_and(|(actual, bound)| actual < bound),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn admitted_by(terms: Value) -> bool {
        let node = json!({"metadata": {"name": "n1", "labels": {"zone": "a", "cores": "8"}}});
        admits(
            &json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}}),
            &node,
        )
    }

    fn needs(key: &str, operator: &str, value: &str) -> Value {
        json!({"key": key, "operator": operator, "values": [value]})
    }

    #[test]
    fn terms_are_ored_and_their_requirements_anded() {
        let (right, wrong) = (needs("zone", "In", "a"), needs("zone", "In", "b"));
        assert!(admitted_by(json!([{"matchExpressions": [wrong]}, {"matchExpressions": [right]}])));
        assert!(!admitted_by(json!([{"matchExpressions": [right, wrong]}])));
        assert!(!admitted_by(
            json!([{"matchExpressions": [right], "matchFields": [needs("metadata.name", "In", "n2")]}])
        ));
    }

    #[test]
    fn an_empty_term_matches_nothing_and_no_affinity_everything() {
        assert!(!admitted_by(json!([{}])) && !admitted_by(json!([])));
        assert!(admits(&json!({"spec": {}}), &json!({})));
    }

    #[test]
    fn each_operator_has_its_meaning() {
        let met = |key, operator, value| {
            admitted_by(json!([{"matchExpressions": [needs(key, operator, value)]}]))
        };
        assert!(
            met("rack", "NotIn", "a")
                && met("zone", "Exists", "")
                && met("rack", "DoesNotExist", "")
        );
        assert!(met("cores", "Gt", "7") && met("cores", "Lt", "10"));
        assert!(
            !met("zone", "NotIn", "a") && !met("rack", "Exists", "") && !met("zone", "Gt", "1")
        );
    }
}
