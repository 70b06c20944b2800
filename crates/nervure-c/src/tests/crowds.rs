use std::mem::offset_of;
use std::ptr::null_mut;

use nervure::{Model, Options, Stream};
use nervure_tests::agents::{self, Export, KINDS, Senses};
use nervure_tests::tensor;

use super::*;
use crate::agent::*;
use crate::budget::*;
use crate::crowd::*;
use crate::wiring::*;

const UNLIMITED: NervureBudget = NervureBudget { unit: NERVURE_UNLIMITED, amount: 0 };

#[derive(Clone, Copy)]
#[repr(C)]
struct Unit {
    kind: i64,
    senses: [f32; 6],
    action: [f32; 3],
}

fn unit(id: u64) -> Unit {
    Unit { kind: id as i64 % KINDS, senses: Senses::noise(id).0, action: [0.0; 3] }
}

fn create(
    model: &Model,
    record_bytes: usize,
    crowd: Option<&mut MaybeUninit<NervureCrowd>>,
) -> NervureStatus {
    let field = |port: &CStr, offset, bytes| NervureField { port: port.as_ptr(), offset, bytes };
    let inputs = [field(c"kind", 0, 8), field(c"senses", offset_of!(Unit, senses), 24)];
    let wiring = NervureWiring {
        record_bytes,
        inputs: inputs.as_ptr(),
        input_count: 2,
        outputs: &field(c"action", offset_of!(Unit, action), 12),
        output_count: 1,
        states: &NervureFeedback { output: c"next".as_ptr(), input: c"memory".as_ptr() },
        state_count: 1,
        constants: null(),
        constant_count: 0,
        seed: 0,
    };
    // SAFETY: the arguments are as they say.
    unsafe { nervure_crowd_create(NervureModel::keep(model.clone()).unwrap(), &wiring, crowd) }
}

fn populated(count: u64) -> (Model, NervureCrowd, Vec<Unit>, Vec<NervureAgent>) {
    let model = agents::policy(Export::Single, &Options::new());
    let crowd = made(|crowd| create(&model, size_of::<Unit>(), crowd));
    let agents = (0..count).map(|id| made(|out| nervure_agent_create(crowd, id, id as usize, out)));
    (model, crowd, (0..count).map(unit).collect(), agents.collect())
}

fn frame(crowd: NervureCrowd, units: &mut [Unit], budget: NervureBudget) -> NervureReport {
    // SAFETY: the records are as the wiring says.
    made(|out: Option<&mut MaybeUninit<NervureReport>>| unsafe {
        nervure_crowd_run(
            crowd,
            units.as_mut_ptr().cast(),
            units.len(),
            budget,
            out.unwrap().as_mut_ptr(),
        )
    })
}

/// An agent's action after that many decisions in a session of its own.
fn alone(model: &Model, id: u64, decisions: u64) -> Vec<f32> {
    let (mut session, Unit { kind, senses, action }) = (model.session(), unit(id));
    session.feed_back("next", "memory").unwrap();
    session.set_streams([Stream::new(id, 0)]);
    let inputs = [tensor(&[1, 6], &senses), tensor(&[1], &[kind])];
    (0..decisions)
        .fold(action.into(), |_, _| session.run(&inputs).unwrap()[0].as_slice().unwrap().into())
}

#[test]
fn agents_decide_as_they_would_alone_while_records_move() {
    let (model, crowd, mut units, mut agents) = populated(40);
    let budget = NervureBudget { unit: NERVURE_MULTIPLY_ADDS, amount: 1_000_000 };
    for gap in 0..12 {
        assert!(frame(crowd, &mut units, budget).served < units.len());
        ok(nervure_agent_destroy(agents.swap_remove(gap)));
        units.swap_remove(gap);
        ok(nervure_agent_set_record(agents[gap], gap));
        // The whole array moves too.
        units = units.to_vec();
    }
    for (agent, unit) in agents.into_iter().zip(units) {
        let stream = made(|stream| nervure_agent_stream(agent, stream));
        assert!(stream.step > 0);
        assert_eq!(unit.action[..], alone(&model, stream.id, stream.step));
    }
}

#[test]
fn a_warm_frame_allocates_nothing() {
    let (_, crowd, mut units, mut agents) = populated(40);
    let mut churn = || {
        for id in 0..300 {
            ok(nervure_agent_destroy(agents[7]));
            agents[7] = made(|agent| nervure_agent_create(crowd, id, 7, agent));
            assert_eq!(frame(crowd, &mut units, UNLIMITED).served, 40);
        }
    };
    // Bevy frees entities in batches, so its lists take a while to reach their size.
    (0..2).for_each(|_| churn());
    assert_eq!(allocations(churn), 0);
}

#[test]
fn an_agent_rolls_back_waits_and_fails_alone() {
    let (model, crowd, mut units, agents) = populated(3);
    frame(crowd, &mut units, UNLIMITED);
    // SAFETY: the arguments are as they say.
    unsafe {
        let mut saved =
            vec![0u8; made(|bytes| nervure_agent_state(agents[0], null_mut(), 0, bytes))];
        made(|bytes| nervure_agent_state(agents[0], saved.as_mut_ptr().cast(), saved.len(), bytes));
        let stream = made(|stream| nervure_agent_stream(agents[0], stream));
        frame(crowd, &mut units, UNLIMITED);
        ok(nervure_agent_set_state(agents[0], saved.as_ptr().cast(), saved.len()));
        ok(nervure_agent_set_stream(agents[0], stream));
    }
    ok(nervure_crowd_set_model(crowd, NervureModel::keep(model.clone()).unwrap()));
    fails(nervure_crowd_set_model(crowd, cartpole()), NERVURE_UNKNOWN_KEY, "`kind`");
    units[1].kind = KINDS;
    let report = frame(crowd, &mut units, UNLIMITED);
    assert_eq!((report.served, report.failed, report.first_failure.id), (2, 1, agents[1].id));
    assert_ne!(nervure_agent_check(agents[1]), NERVURE_OK);
    for (id, decisions) in [2, 2, 3].into_iter().enumerate() {
        assert_eq!(units[id].action[..], alone(&model, id as u64, decisions));
    }

    agents.iter().for_each(|&agent| ok(nervure_agent_set_cadence(agent, 0)));
    frame(crowd, &mut units, UNLIMITED);
    assert_eq!(frame(crowd, &mut units, UNLIMITED).served, 0);
    ok(nervure_agent_request(agents[2]));
    assert_eq!(frame(crowd, &mut units, UNLIMITED).served, 1);
}

#[test]
fn nothing_outside_the_records_is_reached() {
    let (model, crowd, mut units, agents) = populated(3);
    refused(create(&model, 40, None), "12 bytes from 32 on, but a record has 40");
    let records = units.as_mut_ptr().cast();
    // SAFETY: the first has that many records, and the second has none.
    unsafe {
        refused(nervure_crowd_run(crowd, records, 2, UNLIMITED, null_mut()), "record 2");
        refused(nervure_crowd_run(crowd, null_mut(), 3, UNLIMITED, null_mut()), "null");
    }
    ok(nervure_agent_destroy(agents[2]));
    fails(nervure_agent_request(agents[2]), NERVURE_STALE, "the agent was destroyed");
    assert_eq!(frame(crowd, &mut units[..2], UNLIMITED).served, 2);
    ok(nervure_crowd_destroy(crowd));
    fails(nervure_agent_request(agents[0]), NERVURE_STALE, "the crowd was destroyed");
}

fn save(agent: NervureAgent) -> Vec<u8> {
    // SAFETY: the arguments are as they say.
    unsafe {
        let mut saved = vec![0u8; made(|bytes| nervure_agent_save(agent, null_mut(), 0, bytes))];
        made(|bytes| nervure_agent_save(agent, saved.as_mut_ptr().cast(), saved.len(), bytes));
        saved
    }
}

fn load_agent(agent: NervureAgent, saved: &[u8]) -> NervureStatus {
    // SAFETY: the arguments are as they say.
    unsafe { nervure_agent_load(agent, saved.as_ptr().cast(), saved.len()) }
}

#[test]
fn a_saved_crowd_goes_on_in_another_as_it_would_have() {
    let budget = NervureBudget { unit: NERVURE_MULTIPLY_ADDS, amount: 70_000 };
    let [(_, old, mut old_units, old_agents), (_, new, _, new_agents)] = [9, 9].map(populated);
    ok(nervure_agent_set_staggered(old_agents[4], 3));
    (0..10).for_each(|_| _ = frame(old, &mut old_units, budget));
    let mut new_units = old_units.clone();
    ok(nervure_crowd_set_frame(new, made(|number| nervure_crowd_frame(old, number))));
    old_agents.iter().zip(&new_agents).for_each(|(&old, &new)| ok(load_agent(new, &save(old))));
    ok(nervure_crowd_shrink(old));
    let mut served = 0;
    for number in 0..30 {
        for (crowd, units) in [(old, &mut old_units), (new, &mut new_units)] {
            units.iter_mut().for_each(|unit| unit.senses = Senses::noise(number).0);
            served += frame(crowd, units, budget).served;
        }
        assert!(old_units.iter().zip(&new_units).all(|(old, new)| old.action == new.action));
    }
    assert!(served > 20);

    let (mut saved, kept) = (save(old_agents[0]), save(new_agents[1]));
    let other = agents::policy(Export::Dynamic, &Options::new());
    ok(nervure_crowd_set_model(new, NervureModel::keep(other).unwrap()));
    refused(load_agent(new_agents[1], &saved), "another model");
    saved[60] ^= 1;
    refused(load_agent(new_agents[1], &saved), "damaged");
    assert_eq!(save(new_agents[1]), kept);
}
