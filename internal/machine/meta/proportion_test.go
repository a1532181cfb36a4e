package meta

import (
	"fmt"
	"runtime"
	"testing"
)

func TestTenTimesTheTopicsAllocateAboutTenTimesAsMuch(t *testing.T) {
	allocated := func(topics int) float64 {
		r := newRig(Node{ID: 1}, Node{ID: 2}, Node{ID: 3})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for i := range topics {
			must(run(r, CreateTopic, new(topicRequest(fmt.Sprint("t", i), 1))))
		}
		for _, topic := range r.View().SortedTopics() {
			must(run(r, DeleteTopic, &TopicRef{ID: topic.ID}))
		}
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	if ratio := allocated(3000) / allocated(300); ratio > 15 {
		t.Errorf("3,000 topics allocate %.1f times as much as 300", ratio)
	}
}
