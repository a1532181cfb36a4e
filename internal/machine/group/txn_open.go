package group

// OpenTxns returns, for each transaction that has begun here and has no marker yet, the marker that would abort it.
func (m *Machine) OpenTxns() (open []MarkerRequest) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range m.state.open {
		open = append(open, MarkerRequest{ProducerID: t.ID, Epoch: t.Epoch, Txn: t.Txn})
	}
	return open
}
