//! From a template to encoded events: transforms, then codecs, then the buffer.

use std::sync::Arc;

use tidegate_core::{BackfillCursor, Position, Result};

use crate::codecs::registry::Unsettled;
use crate::codecs::{Codec, Codecs, Written, blame};
use crate::connect::{Template, Values};
use crate::event::{About, Event, EventBuffer, Forms, Mark, Placement, Topic};
use crate::transforms::{Chain, Outcome, Remainder};

pub struct Output<C> {
    pub buffer: EventBuffer,
    chain: Chain,
    codecs: Codecs<C>,
    unsettled: Unsettled,
    /// The last event that the broker holds.
    delivered: Mark,
    /// The entry at hand, and how many events it has made.
    current: Mark,
}

/// The templates of one stream of events, each prepared when its case `K` first arises.
pub struct Plans<C: Codec, K, S: Copy + Send> {
    about: About,
    cases: Vec<(K, Prepared<C, S>)>,
}

enum Prepared<C: Codec, S: Copy + Send> {
    Dropped,
    Ready(Box<Plan<C, S>>),
    /// A transform looks at values, so each event gets a plan of its own.
    ForEach(Box<Remainder<S>>),
}

struct Plan<C: Codec, S: Copy + Send> {
    topic: Arc<Topic>,
    key: Option<C::Plan<S>>,
    value: Option<C::Plan<S>>,
    headers: Vec<(Arc<str>, C::Plan<S>)>,
    placement: Placement,
}

impl<C: Codec, K, S: Copy + Send> Plans<C, K, S> {
    pub fn new(about: About) -> Self {
        Self { about, cases: Vec::new() }
    }
}

impl<C: Codec> Output<C> {
    pub fn new(chain: Chain, codecs: Codecs<C>) -> Self {
        let forms = Forms { key: codecs.key.form(), value: codecs.value.form(), header: codecs.header.form() };
        Self {
            buffer: EventBuffer { forms, ..EventBuffer::default() },
            chain,
            codecs,
            unsettled: Unsettled::default(),
            delivered: Mark::default(),
            current: Mark::default(),
        }
    }

    pub fn values_have_schemas(&self) -> bool {
        self.codecs.value.has_schemas()
    }

    pub fn resume(&mut self, delivered: Mark) {
        self.delivered = delivered;
        self.current = Mark::default();
        self.buffer = EventBuffer { forms: self.buffer.forms, ..EventBuffer::default() };
    }

    /// A rename makes two changes at one position, whose events are counted together.
    pub fn start_entry(&mut self, position: Position) {
        let goes_on = self.current.position == position && self.current.backfill.is_none();
        self.current = Mark { position, parts: if goes_on { self.current.parts } else { 0 }, backfill: None };
    }

    /// A row is no part of the entry at its position, so it passes on how much of that entry has been delivered.
    pub fn start_row(&mut self, position: &Position, cursor: Option<BackfillCursor>) {
        let parts = if self.delivered.is_at(position) { self.delivered.parts } else { 0 };
        self.current = Mark { position: position.clone(), parts, backfill: cursor };
    }

    /// Adds one event, unless the broker holds it. `template` must depend on nothing but `case`.
    pub fn emit<K: PartialEq, S: Copy + Send>(
        &mut self,
        plans: &mut Plans<C, K, S>,
        case: K,
        template: impl FnOnce(&K) -> Template<S>,
        mut values: impl Values<S>,
    ) -> Result<()> {
        let known = plans.cases.iter().position(|(known, _)| *known == case);
        if known.is_none() {
            let prepared = match self.chain.prepare(template(&case), &plans.about)? {
                Outcome::Dropped => Prepared::Dropped,
                Outcome::Ready(template) => Prepared::Ready(Box::new(self.plan(template, &plans.about)?)),
                Outcome::NeedsValues(remainder) => Prepared::ForEach(Box::new(remainder)),
            };
            plans.cases.push((case, prepared));
        }
        let own_plan;
        let plan = match &plans.cases[known.unwrap_or(plans.cases.len() - 1)].1 {
            Prepared::Dropped => return Ok(()),
            Prepared::Ready(plan) => &**plan,
            Prepared::ForEach(remainder) => {
                let Some(template) = self.chain.finish(remainder, &mut values, &plans.about)? else { return Ok(()) };
                own_plan = self.plan(template, &plans.about)?;
                &own_plan
            }
        };
        let bytes = &mut self.buffer.bytes;
        let mut write = |part| {
            let start = bytes.len();
            let written = C::write(part, &mut values, bytes).map_err(|error| blame(error, &plans.about))?;
            Result::<_>::Ok((written == Written::Bytes).then_some(start..bytes.len()))
        };
        let mut headers = Vec::new();
        for (name, header) in &plan.headers {
            headers.push((name.clone(), write(header)?));
        }
        let key = plan.key.as_ref().map(&mut write).transpose()?.flatten();
        let value = plan.value.as_ref().map(&mut write).transpose()?.flatten();
        if self.current.backfill.is_none() {
            self.current.parts += 1;
            if self.current.parts <= self.delivered.parts && self.delivered.is_at(&self.current.position) {
                return Ok(());
            }
        }
        let index = self.buffer.events.len();
        self.unsettled.forget_from(index);
        for (part, range) in [(&plan.key, &key), (&plan.value, &value)] {
            if let (Some(registration), Some(range)) = (part.as_ref().and_then(C::registration), range) {
                self.unsettled.add(index, range.start, registration);
            }
        }
        let Plan { topic, placement, .. } = plan;
        let mark = self.current.clone();
        self.buffer.events.push(Event { topic: topic.clone(), key, value, headers, placement: *placement, mark });
        Ok(())
    }

    /// Puts the ids of their schemas into the events.
    pub async fn settle(&mut self) -> Result<()> {
        self.unsettled.settle(&mut self.buffer).await
    }

    #[cold]
    fn plan<S: Copy + Send>(&mut self, template: Template<S>, about: &About) -> Result<Plan<C, S>> {
        let Template { destination, key, value, headers, placement, .. } = template;
        let codecs = &mut self.codecs;
        let prepare = |codec: &mut C, layout| codec.prepare(&destination, &layout).map_err(|error| blame(error, about));
        let header = |(name, layout): (String, _)| Ok((name.into(), prepare(&mut codecs.header, layout)?));
        Ok(Plan {
            headers: headers.into_iter().map(header).collect::<Result<_>>()?,
            key: key.map(|layout| prepare(&mut codecs.key, layout)).transpose()?,
            value: value.map(|layout| prepare(&mut codecs.value, layout)).transpose()?,
            topic: Arc::new(Topic { name: destination, about: about.clone() }),
            placement,
        })
    }
}
