//! What models are compiled for.

use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

use nervure_graph::Registry;
use nervure_kernels::{InstructionSet, Isa};
use nervure_tensor::Result;

type Typing = LazyLock<TypingContext, Box<dyn FnOnce() -> TypingContext + Send>>;

/// This CPU, with a set of operators. Clones share their contexts.
///
/// Each context is built on first use, once, whichever threads ask. Reading a model needs only the
/// first, and compiling it needs both.
#[derive(Clone)]
pub struct Target {
    typing: Arc<Typing>,
    forced: Option<InstructionSet>,
    context: Arc<OnceLock<Result<TargetContext>>>,
}

/// The inference rules: every operator type that a model may use.
#[derive(Debug)]
pub struct TypingContext {
    registry: Registry,
}

/// The kernels for this CPU, for the operators of a typing context.
pub struct TargetContext {
    typing: Arc<Typing>,
    isa: Isa,
}

impl Target {
    /// A target for the operators that `registry` will give, on the fastest instruction set.
    pub fn new(registry: impl FnOnce() -> Registry + Send + 'static) -> Self {
        let typing = Typing::new(Box::new(|| TypingContext { registry: registry() }));
        Self { typing: Arc::new(typing), forced: None, context: Arc::default() }
    }

    /// The default. It has every built-in operator, or none without the `operators` feature.
    pub fn global() -> &'static Self {
        static GLOBAL: LazyLock<Target> = LazyLock::new(|| match cfg!(feature = "operators") {
            true => Target::new(nervure_ops::standard_registry),
            false => Target::new(Registry::default),
        });
        &GLOBAL
    }

    /// A target with the same operators, on a chosen instruction set.
    #[must_use]
    pub fn with_instruction_set(&self, set: InstructionSet) -> Self {
        Self { typing: self.typing.clone(), forced: Some(set), context: Arc::default() }
    }

    /// The typing context.
    pub fn typing(&self) -> &TypingContext {
        &self.typing
    }

    /// The target context. It is an error if this CPU lacks the chosen instruction set.
    pub fn context(&self) -> Result<&TargetContext> {
        let build = || {
            LazyLock::force(&self.typing);
            let isa = self.forced.map_or(Ok(Isa::best()), Isa::new)?;
            Ok(TargetContext { typing: self.typing.clone(), isa })
        };
        self.context.get_or_init(build).as_ref().map_err(Clone::clone)
    }
}

impl TypingContext {
    /// The operator types.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }
}

impl TargetContext {
    /// The context that this one was built on.
    pub fn typing(&self) -> &TypingContext {
        &self.typing
    }

    /// The instruction set that kernels use.
    pub fn instruction_set(&self) -> InstructionSet {
        self.isa.set()
    }

    #[doc(hidden)]
    pub fn isa(&self) -> Isa {
        self.isa
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("forced", &self.forced).finish_non_exhaustive()
    }
}

impl fmt::Debug for TargetContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TargetContext")
            .field("instruction_set", &self.isa.set())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn contexts_are_built_once_on_first_use_and_in_order() {
        static BUILT: AtomicUsize = AtomicUsize::new(0);
        let target = Target::new(|| {
            BUILT.fetch_add(1, Relaxed);
            Registry::default()
        });
        let scalar = target.with_instruction_set(InstructionSet::Scalar);
        assert_eq!(BUILT.load(Relaxed), 0);

        std::thread::scope(|scope| {
            (0..8).for_each(|_| drop(scope.spawn(|| scalar.context().unwrap())))
        });
        assert_eq!(BUILT.load(Relaxed), 1);
        assert_eq!(scalar.context().unwrap().instruction_set(), InstructionSet::Scalar);
        assert!(std::ptr::eq(target.context().unwrap().typing(), scalar.typing()));
    }
}
