package protoconv

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
)

func FuzzIDsDecodeAsTheGenericDecoderDoes(f *testing.F) {
	seed, _ := proto.Marshal(&oncelogv1.LockIDsRequest{Set: "s", Ids: idBytes([]string{"a", "", strings.Repeat("b", 200)}), Owner: "o", TimeoutMs: 5})
	f.Add(seed)
	f.Add(seed[:5])
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, got := range []proto.Message{new(oncelogv1.LockIDsRequest), new(oncelogv1.CommitIDsRequest)} {
			want := proto.Clone(got)
			gotErr, wantErr := Codec{}.Unmarshal(data, got), proto.Unmarshal(data, want)
			if (gotErr == nil) != (wantErr == nil) || gotErr == nil && !proto.Equal(got, want) {
				t.Fatalf("got %v, %v; want %v, %v", got, gotErr, want, wantErr)
			}
		}
	})
}
