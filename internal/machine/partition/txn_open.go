package partition

// OpenTxns returns the transactions that have begun here and have no marker yet.
func (p *Partition) OpenTxns() (open []Txn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, txn := range p.txns {
		open = append(open, Txn{ProducerID: txn.ProducerID, Epoch: txn.Epoch, Number: txn.Number})
	}
	return open
}
