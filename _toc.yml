format: jb-book
root: book/index
parts:
  - caption: To begin
    chapters:
      - file: book/start-here
  - caption: Growing depth
    numbered: 1
    chapters:
      - file: book/jumpboard
      - file: book/routes
      - file: book/price-of-a-class
      - file: book/width-alignment
      - file: book/deep-enough
      - file: book/depth-width-data
  - caption: Starting deep
    numbered: 1
    chapters:
      - file: book/hermite-scaling
      - file: book/hermite-training
  - caption: Staying shallow
    numbered: 1
    chapters:
      - file: book/ntk-margin
      - file: book/ntk-risk
  - caption: Practice
    numbered: 1
    chapters:
      - file: book/your-own-model
      - file: book/deeper-wider-longer
      - file: book/what-it-adds-up-to
  - caption: Appendices
    chapters:
      - file: book/background
      - file: book/notation
      - file: book/glossary
      - file: book/claims
      - file: book/seminar/index
        sections:
          - file: book/seminar/jumpboard
          - file: book/seminar/routes
          - file: book/seminar/price-of-a-class
          - file: book/seminar/width-alignment
          - file: book/seminar/deep-enough
          - file: book/seminar/depth-width-data
          - file: book/seminar/hermite-scaling
          - file: book/seminar/hermite-training
          - file: book/seminar/ntk-margin
          - file: book/seminar/ntk-risk
          - file: book/seminar/your-own-model
          - file: book/seminar/deeper-wider-longer
      - file: book/seminar/projects
        sections:
          - file: book/projects/when-depth-wins
          - file: book/projects/paired-route
          - file: book/projects/which-site
          - file: book/projects/whitening
          - file: book/projects/cliff
          - file: book/projects/moving-margin
      - file: book/reference/index
        sections:
          - file: book/reference/models
          - file: book/reference/growth
          - file: book/reference/guarantees
          - file: book/reference/hermite
          - file: book/reference/ntk
          - file: book/reference/lab
          - file: book/reference/teaching
          - file: book/reference/studies
          - file: book/reference/verdicts
          - file: book/reference/speed
          - file: book/reference/building
      - file: book/bibliography
