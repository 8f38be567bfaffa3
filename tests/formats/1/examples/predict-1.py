import fpkd

with fpkd.Predictor("runs/meld-fpkd-001") as run:
    dialogue = [{"speaker": "Anna", "text": "I got the job!"}, {"speaker": "Ben", "text": "You're leaving us?"}]
    for turn in run.predict(dialogue).turns:
        print(turn.speaker, turn.emotion, turn.confidence, turn.probabilities, turn.modalities)
    run.predict("meeting.mp4", subtitles="meeting.vtt", out="meeting.csv")
