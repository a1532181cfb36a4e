package partition

import (
	"slices"
	"sort"
)

// epochsMax bounds the history. Dropping its oldest part misleads no client, since a log
// that holds only committed data never loses its tail.
const epochsMax = 256

// epochStart is the first offset stored in a leader epoch.
type epochStart struct {
	_      struct{} `cbor:",toarray"`
	Epoch  int32
	Offset int64
}

// epochs is the history of the leader epochs that stored anything, the oldest first.
// An element is never changed in place, so a copy of the slice stays valid.
type epochs []epochStart

func (h epochs) add(epoch int32, offset int64) epochs {
	if len(h) > 0 && h[len(h)-1].Epoch >= epoch {
		return h
	}
	return append(slices.Clip(h[max(0, len(h)+1-epochsMax):]), epochStart{Epoch: epoch, Offset: offset})
}

// at returns the epoch that stored offset, or -1 if that is unknown.
func (h epochs) at(offset int64) int32 {
	i := sort.Search(len(h), func(i int) bool { return h[i].Offset > offset })
	if i == 0 {
		return -1
	}
	return h[i-1].Epoch
}

// EpochEnd answers Kafka's OffsetForLeaderEpoch: the greatest epoch known that is at most
// the one asked for, and where the next begins. Both are -1 for an epoch yet to come.
func (p *Partition) EpochEnd(epoch int32) (found int32, end int64) {
	v := p.show()
	current := v.leaderEpoch()
	if epoch < 0 || epoch > current {
		return -1, -1
	}
	found, end = epoch, v.Ends.High
	i := sort.Search(len(v.Epochs), func(i int) bool { return v.Epochs[i].Epoch > epoch })
	if i < len(v.Epochs) {
		end = max(v.Epochs[i].Offset, v.Ends.Start)
	}
	if i > 0 && epoch < current {
		found = v.Epochs[i-1].Epoch
	}
	return found, end
}

func (v *view) leaderEpoch() int32 { return max(v.Epoch, v.term) }

// epochAt returns the epoch that stored offset, or the current one at the end of the log.
func (v *view) epochAt(offset int64) int32 {
	if offset >= v.Ends.High {
		return v.leaderEpoch()
	}
	return v.Epochs.at(offset)
}
