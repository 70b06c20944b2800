//! Operators that run other subgraphs.

use std::collections::BTreeSet;

use nervure_graph::{Attribute, Attributes, TensorId, TensorType, Unsupported};
use nervure_tensor::{Result, bail, ensure};

use super::{Family, Results};
use crate::file::index;
use crate::translator::{Argument, Call, Resource, Translator, either, emit, opened};

pub const ALL: Family = &[
    ("CALL_ONCE", call_once),
    ("IF", branch),
    ("STABLEHLO_COMPOSITE", composite),
    ("WHILE", repeat),
];

fn callee(t: &Translator<'_>, call: &Call<'_>, role: &str) -> Result<usize> {
    let name = format!("{role}_subgraph_index");
    ensure!(call.listed.options.get(&name).is_some(), InvalidModel, "it names no subgraph");
    index(call.int(&name), t.file.subgraphs.len(), "subgraph")
}

fn arguments(call: &Call<'_>) -> Results {
    Ok(call.all()?.into_iter().map(|operand| operand.tensor).collect())
}

/// A named layer, such as attention, that comes with its decomposition into simpler operators.
fn composite(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    t.inline(callee(t, call, "decomposition")?, &arguments(call)?)
}

/// Evaluates an initialiser while importing. What it assigns becomes each variable's initial value.
fn call_once(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let callee = callee(t, call, "init")?;
    t.ensure_outermost()?;
    if !t.state.called.insert(callee) {
        return Ok(Vec::new());
    }
    let (before, mut initial) = (t.state.values.clone(), Vec::new());
    let translated = t.body(&[], |t, _| {
        t.state.initialiser = Some(t.subgraph());
        t.inline(callee, &[])?;
        let stand_in_at = |op| Some((op, t.graph.get(op)?));
        let found = t.graph.subgraph(t.subgraph()).operators().find_map(stand_in_at);
        if let Some((op, Unsupported { name, reason, is_invalid, .. })) = found {
            if let Some(reason) = reason.as_ref().filter(|_| *is_invalid) {
                bail!(InvalidModel, "in subgraph {callee}: {}: {reason}", t.graph.describe(op));
            }
            bail!(Unsupported, "of a subgraph that needs {name}");
        }
        let is_kept = before.iter().all(|(variable, value)| t.state.values[variable] == *value);
        ensure!(is_kept, Unsupported, "that sets a variable which is in use already");
        let new = t.state.values.clone().into_iter().filter(|(name, _)| !before.contains_key(name));
        let (variables, values): (Vec<_>, Vec<_>) = new.unzip();
        initial.extend(variables.into_iter().zip(t.evaluated(&values)?));
        Ok(Vec::new())
    });
    t.state.initialiser = None;
    translated?;
    for (variable, value) in initial {
        t.declare(&variable, value, None)?;
    }
    Ok(Vec::new())
}

/// The variables to pass in and out of some subgraphs: all of them if the subgraphs may assign any,
/// and otherwise none.
fn threaded(t: &mut Translator<'_>, callees: &[usize]) -> Result<Vec<Resource>> {
    let (file, mut pending, mut seen) = (t.file, callees.to_vec(), BTreeSet::new());
    let mut may_assign = false;
    while let Some(subgraph) = pending.pop() {
        let Some(stored) = file.subgraphs.get(subgraph).filter(|_| seen.insert(subgraph)) else {
            continue;
        };
        t.spend_on_elements(64 * (stored.tensors.len() + stored.operators.len()))?;
        let tensors = stored.tensors.iter().enumerate();
        for (index, tensor) in tensors.filter(|(_, tensor)| tensor.storage.is_variable) {
            t.variable(&Resource::Tensor { subgraph, index }, tensor)?;
            may_assign = true;
        }
        for operator in &*stored.operators {
            may_assign |= *operator.type_name == *"ASSIGN_VARIABLE";
            pending.extend(operator.options.iter().filter_map(|(name, value)| match *value {
                Attribute::Int(at) if name.ends_with("_subgraph_index") => Some(at as usize),
                _ => None,
            }));
        }
    }
    Ok(t.state.values.keys().filter(|_| may_assign).cloned().collect())
}

fn values(t: &Translator<'_>, variables: &[Resource]) -> Vec<TensorId> {
    variables.iter().map(|variable| t.state.values[variable]).collect()
}

/// Takes the variables' new values off the end of an operator's results.
fn keep(t: &mut Translator<'_>, variables: &[Resource], mut results: Vec<TensorId>) -> Results {
    let values = results.split_off(results.len() - variables.len());
    for (variable, value) in variables.iter().zip(values) {
        t.assign(variable, value, t.state.dtypes[variable])?;
    }
    Ok(results)
}

/// Translates a subgraph whose results must have the types of the caller's.
fn run(t: &mut Translator<'_>, call: &Call<'_>, callee: usize, arguments: &[TensorId]) -> Results {
    let stored = &t.file.subgraphs[callee];
    let given = stored.outputs.iter().map(|&index| &stored.tensors[index].dtype);
    let fits = given.eq(call.listed.outputs.iter().map(|&index| &call.tensors[index].dtype));
    ensure!(fits, InvalidModel, "its outputs differ from those of subgraph {callee}");
    t.inline(callee, arguments)
}

fn branch(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let callees = [callee(t, call, "then")?, callee(t, call, "else")?];
    let (condition, arguments) = (call.input(0)?, arguments(call)?);
    let (variables, mut bodies) = (threaded(t, &callees)?, Vec::new());
    let mut types = Vec::new();
    for (attribute, callee) in ["then_branch", "else_branch"].into_iter().zip(callees) {
        let fill = |t: &mut Translator<'_>, _: &[_]| {
            let results = [run(t, call, callee, &arguments[1..])?, values(t, &variables)].concat();
            types.push(Vec::from_iter(results.iter().map(|&result| t.type_of(result).cloned())));
            Ok(results)
        };
        bodies.push((attribute, t.body(&[], fill)?));
    }
    let count = call.listed.outputs.len() + variables.len();
    let results = t.control("If", Attributes::new(), vec![condition.into()], bodies, count)?;
    for (&result, (a, b)) in results.iter().zip(types[0].iter().zip(&types[1])) {
        t.note_type(result, a.as_ref().zip(b.as_ref()).and_then(|(a, b)| either(a, b)));
    }
    keep(t, &variables, results)
}

fn condition_of(t: &mut Translator<'_>, test: usize, arguments: &[TensorId]) -> Result<TensorId> {
    let [condition] = t.inline(test, arguments)?[..] else {
        bail!(InvalidModel, "its condition must have one output")
    };
    let is_scalar = t.type_of(condition).is_some_and(|ty| ty.rank() == 0);
    Ok(if is_scalar { condition } else { emit!(t, "Reshape", [condition, Vec::new()]) })
}

/// `Loop` tests its condition after each iteration, so a copy of the test also comes before it.
fn repeat(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let (test, step) = (callee(t, call, "cond")?, callee(t, call, "body")?);
    let (variables, starts) = (threaded(t, &[test, step])?, arguments(call)?);
    let (count, outputs) = (starts.len(), call.listed.outputs.len());
    ensure!(count == outputs, InvalidModel, "it has {count} inputs, but {outputs} outputs");
    let first = condition_of(t, test, &starts)?;

    let dtypes = call.all()?.into_iter().map(|operand| operand.dtype);
    let dtypes = dtypes.chain(variables.iter().map(|variable| t.state.dtypes[variable]));
    let inputs = Translator::loop_inputs(dtypes);
    let initial = [&starts[..], &values(t, &variables)].concat();
    // Each carried value is assumed to keep its rank. If one doesn't, the body is built again with
    // that rank unknown.
    let mut types = Vec::from_iter(initial.iter().map(|&start| t.type_of(start).map(opened)));
    let body = loop {
        let mut ranks_hold = true;
        let body = t.body(&inputs, |t, inputs| {
            inputs[2..].iter().zip(&types).for_each(|(&input, ty)| t.note_type(input, ty.clone()));
            let (carried, held) = inputs[2..].split_at(count);
            carried.iter().zip(&starts).for_each(|(&inner, &outer)| t.state.alias(inner, outer));
            t.state.values.extend(variables.iter().cloned().zip(held.iter().copied()));
            let next = run(t, call, step, carried)?;
            let handles = &t.state.handles;
            let is_steady =
                next.iter().zip(carried).all(|(new, old)| handles.get(new) == handles.get(old));
            ensure!(is_steady, Unsupported, "that swaps resources from one trip to the next");
            let results =
                [vec![condition_of(t, test, &next)?], next, values(t, &variables)].concat();
            for (ty, &result) in types.iter_mut().zip(&results[1..]) {
                let rank = t.type_of(result).map(TensorType::rank);
                ranks_hold &= ty.take_if(|ty| Some(ty.rank()) != rank).is_none();
            }
            Ok(results)
        })?;
        if ranks_hold {
            break body;
        }
    };

    let carried = [&[first][..], &initial].concat();
    let inputs =
        [Argument::Omitted].into_iter().chain(carried.into_iter().map(Into::into)).collect();
    let (bodies, outputs) = (vec![("body", body)], count + variables.len());
    let results = t.control("Loop", Attributes::new(), inputs, bodies, outputs)?;
    results.iter().zip(types).for_each(|(&result, ty)| t.note_type(result, ty));
    results.iter().zip(starts).for_each(|(&result, start)| t.state.alias(result, start));
    keep(t, &variables, results)
}
