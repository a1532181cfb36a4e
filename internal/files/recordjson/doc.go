// Package recordjson is the JSON form of a record, which the HTTP routes and the
// command line share.
//
// Nothing is changed silently in either direction: bytes that are not UTF-8 travel
// as base64 under a name that ends in _base64, and input that could be read in more
// than one way is refused.
package recordjson
