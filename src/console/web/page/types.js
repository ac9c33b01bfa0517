// What the server sends. Nothing here runs.

/**
 * @typedef {{name: string, role: "viewer" | "operator", csrf: string}} User
 * @typedef {{callee: string, simulated: boolean, user: User | null}} Identity
 *
 * @typedef {{kind: string, value: number}} Limit
 * @typedef {{name: string, unit: string | null, is_output: boolean, measured_by: string | null, limits: Limit[]}} Channel
 * @typedef {{name: string, description: string, params: Record<string, {unit: string, default: number | null}>}} Skill
 * @typedef {{name: string, description: string, skills: Skill[]}} Capability
 * @typedef {{channels: Channel[], capabilities: Capability[]}} Rig
 *
 * @typedef {{digest: string, hazards: string[], limits: Record<string, string>, max_duration_s: number | null}} Question
 * @typedef {{name: string, at: string, message: string}} Trip
 * @typedef {{id: number, kind: string, message: string, since: string, acknowledged_by: string | null}} Alarm
 * @typedef {{at: number, name: string}} Mark
 * @typedef {{time: number[], channels: Record<string, (number | null)[]>, trips: Mark[]}} Plot
 * @typedef {{at: number, withheld: boolean, status: Status}} Seen
 * @typedef {{preview: string, plan: string[], risk: string, needs_approval: boolean, estimated_s: number}} Preview
 */

/**
 * @typedef {object} Session
 * @property {string} session_id
 * @property {string} state
 * @property {"approval" | "operator" | null} waiting_for
 * @property {string} activity
 * @property {string} caller
 * @property {string} capability
 * @property {string} data_class
 * @property {string | null} risk
 * @property {string} intent
 * @property {string[]} plan
 * @property {number | null} estimated_s
 * @property {number | null} step
 * @property {number} held_s
 * @property {Question | null} question
 */

/**
 * @typedef {object} Status
 * @property {Trip[]} trips
 * @property {"watching" | "making_safe" | "coming_to_rest"} guard
 * @property {string[]} live
 * @property {Record<string, string>} unavailable
 * @property {Record<string, {value: number | null, text: string}>} readings
 * @property {Session[]} sessions
 * @property {Alarm[]} alarms
 * @property {string} mode
 * @property {string} broker
 * @property {{room: string, damaged_stores: string[]}} storage
 * @property {string | null} problem
 */

/**
 * @typedef {object} PastTask
 * @property {string} session_id
 * @property {string} closed_at
 * @property {string} final_state
 * @property {string} caller
 * @property {string} capability
 * @property {string} intent
 * @property {boolean} dry_run
 * @property {string[]} files
 * @property {boolean} [withheld]
 */

/**
 * @typedef {object} Screen
 * @property {HTMLElement} node
 * @property {(seen: Seen) => void} [update] Called with each new status.
 * @property {() => void} [close]
 */

export {};
