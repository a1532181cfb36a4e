package segment

// Layout returns a number that rises whenever stored batches are replaced or removed. Batches
// that were read after one call are still the log's as long as another returns the same.
func (l *Log) Layout() uint64 { return l.layout.Load() }
