package meta

import "github.com/oncelog/oncelog/internal/shard"

// lostProducerIDsMax is more than the lost end of a journal can have reserved.
const lostProducerIDsMax = 1 << 32

// SkipProducerIDs returns a checkpoint's state past every producer ID that lost entries may have
// given out. Nothing else changes, so the entries that are left replay as they were applied.
func SkipProducerIDs(state []byte) ([]byte, error) {
	m := &machine{out: NewPublished()}
	if err := m.Restore(state); err != nil {
		return nil, err
	}
	v := m.out.View().clone()
	v.NextProducerID += lostProducerIDsMax
	body, err := shard.Marshal(v)
	return append([]byte{stateVersion}, body...), err
}
