//! Tests of the real binary, with simulated instruments on serial ports, a private RabbitMQ and the real model.
//!
//! Outcomes at the bench are judged by the simulators' own state and write log, never by the daemon's report.

mod agent;
mod benches;
mod broker_faults;
mod calling;
mod commands;
mod commissioning;
mod data_classes;
mod delegation;
mod doctor;
mod enquiries;
mod experiments;
mod fixtures;
mod goals;
mod interlocks;
mod lab;
mod layers;
mod monitoring;
mod own_failures;
mod own_simulators;
mod package;
mod power_cuts;
mod proof;
mod protocol;
mod records;
mod reload;
mod scenarios;
mod stored_data;
mod third_party;
mod web;
