//! Telling a watcher of each command that the driver sends.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use mongodb::event::EventHandler;
use mongodb::event::command::CommandEvent;

#[derive(Clone, Copy, Debug)]
pub enum CommandStage {
    Started,
    Succeeded(Duration),
    Failed(Duration),
}

/// It is given the database and the command's name.
pub type CommandWatcher = Arc<dyn Fn(&str, &str, CommandStage) + Send + Sync>;

pub fn handler(watcher: CommandWatcher) -> EventHandler<CommandEvent> {
    // Only a command's start names its database.
    let databases = Mutex::new(HashMap::new());
    EventHandler::callback(move |event| {
        let mut databases = databases.lock().unwrap_or_else(PoisonError::into_inner);
        let (request, command, stage) = match event {
            CommandEvent::Started(started) => {
                watcher(&started.db, &started.command_name, CommandStage::Started);
                databases.insert(started.request_id, started.db);
                return;
            }
            CommandEvent::Succeeded(done) => {
                (done.request_id, done.command_name, CommandStage::Succeeded(done.duration))
            }
            CommandEvent::Failed(done) => (done.request_id, done.command_name, CommandStage::Failed(done.duration)),
            _ => return,
        };
        watcher(&databases.remove(&request).unwrap_or_default(), &command, stage);
    })
}
