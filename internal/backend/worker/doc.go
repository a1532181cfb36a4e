// Package worker is the receiving end of a queue: a leased Job, and Work, which runs a handler on
// jobs as they come. The library, the client and the command line share it, each with its own Source.
//
// One goroutine owns all of Work's state. The others make a call and report back: a handler for each
// running job, and one receive, one settlement and one renewal at a time. A job is ready, then
// running, then finished until its settlement has been answered.
//
//   - Work lets a receive finish, even when it is stopping. The jobs of an abandoned one would stay
//     leased to nobody, and each would lose an attempt. So a receive waits only briefly.
//   - Jobs are received ahead of the workers only as far as they will start within moments. One that
//     has waited longer is released, so that a worker elsewhere can have it.
//   - No handler starts on a job whose lease has run out.
package worker
