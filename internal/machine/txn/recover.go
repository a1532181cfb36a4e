package txn

// RetireProducers fences every producer, and has each ID take a new producer ID when it next
// starts. It is for a copy that may be old, whose next epochs may have been given out already.
func (c *Coordinator) RetireProducers() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.state.txns {
		t.Producer.Epoch, t.Previous = max(t.Producer.Epoch, epochMax), nil
		if t.Next != nil {
			t.Next = &Producer{ID: t.Next.ID, Epoch: epochMax}
		}
	}
}

// Restored returns a backup's coordinator as a restore must start with it.
func Restored(state []byte) ([]byte, error) {
	c := new(Coordinator)
	if err := c.Restore(state); err != nil {
		return nil, err
	}
	c.RetireProducers()
	checkpoint, err := c.Checkpoint()
	if err != nil {
		return nil, err
	}
	return checkpoint.Sync()
}
