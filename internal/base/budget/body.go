package budget

// smallBodyBytes is the size up to which a body may use the quarter of the budget that large ones cannot.
const smallBodyBytes = 256 << 10

// Body is the memory for a request whose size is known only as it arrives. Growing bodies
// could all end up waiting for each other, so one at a time may overdraw the budget.
// A Body is for one goroutine at a time.
type Body struct {
	budget *Budget
	bytes  int64
}

// Body returns an empty body.
func (b *Budget) Body() *Body { return &Body{budget: b} }

// Bytes returns the body's size.
func (body *Body) Bytes() int64 { return body.bytes }

// Grow adds n bytes to the body and returns nil, or else returns a channel that says when to try again.
func (body *Body) Grow(n int64) <-chan struct{} {
	b := body.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case n == 0 || b.overdrawn == body || body.acquire(n):
	case b.overdrawn == nil:
		b.overdrawn = body
		b.sem.Release(body.bytes) // All of it is overdraft, so that it keeps no other body waiting.
	default:
		if b.freed == nil {
			b.freed = make(chan struct{})
			b.waiting.Add(1)
		}
		return b.freed
	}
	body.bytes += n
	b.used.Add(n)
	return nil
}

// acquire takes n bytes within the budget, if there is room. The caller holds the budget's lock.
func (body *Body) acquire(n int64) bool {
	b := body.budget
	used := b.used.Load() + n
	if b.overdrawn != nil {
		used -= b.overdrawn.bytes
	}
	if body.bytes+n > smallBodyBytes && used > b.bytesMax-b.bytesMax/4 {
		return false
	}
	return b.sem.TryAcquire(n)
}

// Release empties the body.
func (body *Body) Release() {
	b := body.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if body.bytes == 0 {
		return
	}
	if b.overdrawn == body {
		b.overdrawn = nil
	} else {
		b.sem.Release(body.bytes)
	}
	b.used.Add(-body.bytes)
	body.bytes = 0
	b.wakeBodies()
}

// wakeBodies tells the bodies that wait to try again. The caller holds the lock.
func (b *Budget) wakeBodies() {
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
		b.waiting.Add(-1)
	}
}
