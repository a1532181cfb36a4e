// Package eventid decides how an event becomes the ID that a topic deduplicates it by.
// Every way in uses it, so that all make the same ID from the same event.
//
// A Source lists the parts of a record that make its ID, and a Maker reads them. An ID of one part
// is that part's bytes. One of several is their Join, which no other list of parts gives.
//
// Stored fingerprints are made from these bytes, so they must never change.
package eventid
