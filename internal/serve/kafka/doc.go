// Package kafka serves the Kafka protocol from a broker. It decides nothing itself: a
// handler decodes, calls the broker and encodes. The table in apis.go gives each request's
// versions, size cap and handler. The handler is in a file named for the request's key.
//
// A connection has one goroutine, which reads requests and runs their handlers in order.
// Produce alone is pipelined: its handler proposes and returns, and the reply is written
// by whoever completes the request. Every other request first waits for those replies.
// A share session also has a goroutine for each of its idle partitions, and waits for them when it ends.
//
// Invariants:
//   - Replies leave in the order that their requests came.
//   - One goroutine at a time writes to a connection: the one that set its queue's
//     flushing flag, or the reader while the queue is empty.
//   - A completion runs on the driver's goroutine, so it only tries a write that cannot
//     block, and leaves the rest to a new goroutine.
//   - A connection that waits for a request holds no buffer. A request is in one of a fixed
//     number of shared buffers, in a small one, or charged to the server's budget.
//
// Lock order: Server.mu, then conn.mu. replyQueue.mu, shareSessions.mu and shareSession.mu
// are each taken alone. None is held across I/O.
package kafka
