package rest

import (
	"slices"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/oncelog/oncelog/internal/base/eventid"
)

func FuzzTopicIDList(f *testing.F) {
	for _, seed := range []string{`["a", ["b", "c\"d"]]`, `[[]]`, `[1]`, `[["a"`, `null`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var list topicIDList
		if json.Unmarshal(data, &list) != nil {
			return
		}
		var items []any
		if err := json.Unmarshal(data, &items); err != nil {
			t.Fatalf("%q was taken, but is no array: %v", data, err)
		}
		var want []string
		for _, item := range items {
			parts, isArray := item.([]any)
			if !isArray {
				parts = []any{item}
			}
			var texts []string
			for _, part := range parts {
				texts = append(texts, part.(string))
			}
			want = append(want, eventid.JoinStrings(texts))
		}
		if !slices.Equal(list.ids, want) {
			t.Fatalf("%q gave %q, want %q", data, list.ids, want)
		}
	})
}
